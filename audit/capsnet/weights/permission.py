"""Which of the code that weights need may run."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from audit.data.files import BadFileError
from implementations.models import Description
from implementations.user_code import UserCode


@dataclass(frozen=True)
class Permission:
    run_code: bool = False
    """Whether any may."""
    own: Collection[UserCode] | None = None
    """What is now in the protocol file that the user named, if one was named."""

    def allowed(self, model: Description) -> Description:
        """With the user's own copies, since a stored digest need not be true of a stored file."""
        own = {(code.name, code.sha256): code for code in self.own or ()}
        copies = {}
        for part, code in model.user_code.items():
            if (key := (code.name, code.sha256)) in own:
                copies[part] = own[key]
            elif not self.run_code:
                raise BadFileError(self._refusal(code))
        return replace(model, **copies)  # type: ignore[arg-type]

    def _refusal(self, code: UserCode) -> str:
        trust = "--run-code (run_code=True in Python) runs the stored copy, with all your rights"
        if self.own is None:
            return f"its network needs {code}. If it is yours, name its protocol file; {trust}"
        return f"its network needs {code} as it was then, and the protocol has other code; {trust}"


NO_CODE = Permission()
