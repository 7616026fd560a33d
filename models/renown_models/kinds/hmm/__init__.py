"""Kokkodis's model: skills map to competencies, and each has a hidden Markov model."""
