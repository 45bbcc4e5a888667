"""What clear scans of other patients scored, and how a finding is ranked among them."""
