"""`meshproof qualify`: plans rounds of small runs over a fleet, and starts them."""
