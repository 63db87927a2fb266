"""smallNORB: stereo pairs of toys."""

from audit.data.smallnorb.dataset import SmallNorb
from audit.data.smallnorb.settings import SmallNorbSettings

__all__ = ["SmallNorb", "SmallNorbSettings"]
