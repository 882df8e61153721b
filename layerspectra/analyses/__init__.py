"""The runners of the built-in analyses. They use evaluation mode and float32, without augmentation."""
