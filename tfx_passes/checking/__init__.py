"""Running models in their real consumers, and comparing what they compute."""
