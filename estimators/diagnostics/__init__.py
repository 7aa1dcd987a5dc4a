"""What the errors of a model cost, and whether its assumption holds."""
