"""Audio formats, clips, and the splitting and synthesis of spoken text."""
