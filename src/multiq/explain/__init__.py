"""Pictures of what an agent learned: Q-maps, Grad-CAM and videos."""
