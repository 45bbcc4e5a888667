"""Pictures and words for the plain values of a result."""
