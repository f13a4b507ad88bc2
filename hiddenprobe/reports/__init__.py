"""The parts that every report is made of. Altair draws the plots, and DataTables the tables.

A `pages.Page` is plain data. `pages.render` turns it into one HTML file, whose script is `page.js`.
"""
