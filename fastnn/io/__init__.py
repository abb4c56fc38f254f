"""Model files, and models in the formats of other tools."""
