"""What a raw value means, as text, a number, a time or a list, whatever type it arrives in."""
