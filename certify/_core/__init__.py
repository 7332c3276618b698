"""Input checks, statistics and wording that every bound shares."""
