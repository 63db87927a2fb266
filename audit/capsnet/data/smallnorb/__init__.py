"""smallNORB: stereo pairs of toys."""

from audit.capsnet.data.smallnorb.dataset import SmallNorb
from audit.capsnet.data.smallnorb.pipeline import SmallNorbSettings

__all__ = ["SmallNorb", "SmallNorbSettings"]
