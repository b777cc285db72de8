"""What `meshproof history` prints, and its page."""
