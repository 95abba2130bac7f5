"""Where paragraphs are in a text, and the carrier that a stream is placed in."""
