"""A user's own images: a folder or zip of pictures, or an .npz."""

from audit.data.images.dataset import UserImages

__all__ = ["UserImages"]
