"""`tfci bisect --wheels`: finding the first bad version among published wheels."""
