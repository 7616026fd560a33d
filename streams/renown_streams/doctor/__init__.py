"""`renown doctor`: would `renown run` work with these settings? It only reads."""
