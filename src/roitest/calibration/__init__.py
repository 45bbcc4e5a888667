"""Checks a whole set-up on images with nothing in them, and with inserted lesions."""
