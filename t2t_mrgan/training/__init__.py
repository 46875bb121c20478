"""The distributed update, objectives, phases and recipes."""
