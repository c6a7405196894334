"""What the commands need to look inside models and to edit them. None of it is public."""
