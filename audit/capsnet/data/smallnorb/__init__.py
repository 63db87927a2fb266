"""smallNORB: stereo pairs of toys. Start at `dataset`."""

from audit.capsnet.data.smallnorb.dataset import SmallNorb
from audit.capsnet.data.smallnorb.pipeline import SmallNorbSettings

__all__ = ["SmallNorb", "SmallNorbSettings"]
