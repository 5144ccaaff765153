"""Layers: functions of a `Scope`, tensors and their own arguments. Shapes are written [rows, width]."""
