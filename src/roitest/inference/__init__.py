"""The test itself: its methods and its result."""
