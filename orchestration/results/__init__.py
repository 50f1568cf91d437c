"""The leaderboard: its rows, its tables and their text formats."""
