"""Induce senses beside a frozen decoder (section 3 of the paper)."""
