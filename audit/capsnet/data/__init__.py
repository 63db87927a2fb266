"""smallNORB, MultiMNIST, and the authors' augmentation of MNIST."""
