"""Uses a trained policy: loading, evaluating, playing, recording and exporting."""
