"""A user's own images: a folder or zip of pictures, or an .npz.

Start at `packed.open_packed`. It decodes a `source.ImageSource`, which `folder` and `arrays` each
implement, into one file in the cache. `lone_picture` prepares one more picture in the same way.
"""

from audit.data.images.dataset import UserImages

__all__ = ["UserImages"]
