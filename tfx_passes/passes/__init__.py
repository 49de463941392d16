"""The passes that are not about control flow, gradients or one consumer."""
