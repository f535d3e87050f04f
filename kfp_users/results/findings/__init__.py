"""The answers to the questions that shipped scenarios ask."""
