"""How much noise can fake for a given length of outline. docs/simultaneous.md has the proof."""
