"""Training the outliner and the screen that the package ships."""
