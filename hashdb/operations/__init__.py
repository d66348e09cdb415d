"""What the methods of `HashIndex` do, one file for each verb."""
