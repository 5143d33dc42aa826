SELECT product, supplier, units, lead_days
FROM stock
WHERE units < ${minimum}
ORDER BY units
