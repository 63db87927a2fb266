"""smallNORB: stereo pairs of toys."""

from audit.data.smallnorb.dataset import SmallNorb, SmallNorbSettings

__all__ = ["SmallNorb", "SmallNorbSettings"]
