"""What training does to the audio and features of an item, anew in each epoch."""
