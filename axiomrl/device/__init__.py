"""What an accelerator needs: staging, graphs, precision and collectives."""
