"""Studies on real brain MRI."""
