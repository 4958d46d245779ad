"""What a setting adds to an algorithm: curiosity, hindsight, a teacher or an extra loss."""
