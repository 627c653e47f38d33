"""Output of the commands: terminal text, CSV and JSON Lines files, images, and the HTML report."""
