SELECT *
FROM (
  VALUES
    ('Oolong', 'Hill & Vale', 4, 7),
    ('Rooibos', 'Cape Leaf', 52, 14),
    ('Earl Grey', 'Baker''s Yard', 11, 3),
    ('Sencha', 'Hill & Vale', 19, 7)
) AS stock (product, supplier, units, lead_days)
