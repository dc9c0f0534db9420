"""What earlier runs learnt, kept in one folder from night to night."""
