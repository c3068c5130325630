"""What a card would be asked to do, counted by the simulator. These are not timings."""
