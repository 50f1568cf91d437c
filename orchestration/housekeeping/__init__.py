"""What a home holds, and freeing what no study uses."""
