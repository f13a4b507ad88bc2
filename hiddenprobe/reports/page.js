// Draws the page's plots and tables, and keeps one selection of networks among them all.

const CANVAS_ABOVE = 1000; // rows, beyond which SVG is slow
const PAGE_ROWS = 10;
const LONG_TEXT = 45; // characters, beyond which a cell wraps
const NUMBER = /^[+-]?[\d,]*\.?\d+(e[+-]?\d+)?($| ± | to )/; // which may have its error or its interval

async function unpack(id) {
  const bytes = Uint8Array.from(atob(document.getElementById(id).textContent), (c) => c.charCodeAt(0));
  return new Response(new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"))).json();
}

function load(source) {
  return import(URL.createObjectURL(new Blob([source], { type: "text/javascript" })));
}

function rowsOf(columns) {
  return (columns[0]?.[1] ?? []).map((_, index) => {
    const row = {};
    for (const [name, cells] of columns) row[name] = cells[index];
    return row;
  });
}

function shown(cell) {
  if (typeof cell === "boolean") return cell ? "yes" : "no";
  const isRounded = typeof cell === "number" && !Number.isInteger(cell);
  return String(isRounded ? Number(Math.abs(cell) < 1000 ? cell.toPrecision(4) : cell.toFixed(1)) : (cell ?? ""));
}

// A spreadsheet would run a cell that begins like a formula.
function exported(cell) {
  const isFormula = typeof cell === "string" && /^[=+\-@\t\r]/.test(cell) && !/^[+-]?\d*\.?\d+$/.test(cell);
  return isFormula ? `'${cell}` : (cell ?? "");
}

const [data, libraries] = await Promise.all([unpack("data"), unpack("libraries")]);
document.head.prepend(Object.assign(document.createElement("style"), { textContent: libraries.styles }));
const [{ default: DataTable }] = await Promise.all([load(libraries.tables), load(libraries.vega)]);
const escaped = DataTable.util.escapeHtml;
const networks = rowsOf(data.tables.table0);
const plots = [...document.querySelectorAll(".plot")];
const tables = [];
let selected = null; // true at the `_id` of each selected network
let selectedIn = null; // the plot or the table in which that was done
let focus = networks[data.focus] ?? {};

function select(ids, source) {
  selected = ids.length ? Object.fromEntries(ids.map((id) => [id, true])) : null;
  selectedIn = source;
  if (ids.length === 1) focus = networks[ids[0]];
  const bar = document.getElementById("selection");
  bar.hidden = !selected;
  bar.firstChild.textContent = ids.length === 1 ? focus.file : `${ids.length.toLocaleString("en")} networks`;
  for (const plot of plots.filter((each) => each.view)) {
    if (plot.hasBrush && plot !== source) plot.view.signal("brush_x", [0, 0]).signal("brush_y", [0, 0]);
    plot.view.signal("selected", selected).signal("focus", focus).runAsync();
  }
  for (const table of tables) table.draw(table !== source);
}

function tooltip(datum, details) {
  const network = networks[datum._id] ?? {};
  const facts = new Map(data.hover.map((key) => [key, network[key]]));
  for (const key of details) facts.set(key, datum[key] ?? network[key]);
  const known = [...facts].filter(([, cell]) => cell != null);
  const rows = known.map(([key, cell]) => `<tr><td>${escaped(key)}</td><td>${escaped(shown(cell))}</td></tr>`);
  return `<table>${rows.join("")}</table>`;
}

function* networkMarks(node) {
  if (node.mark?.marktype === "symbol" && node.mark.role === "mark" && node.datum._id != null) yield node;
  for (const child of node.items ?? []) yield* networkMarks(child);
}

// Returns the networks inside the plot's dragged rectangle, or null if there is no rectangle.
function brushed(plot) {
  const [xs, ys] = ["brush_x", "brush_y"].map((name) => (plot.hasBrush && plot.view.signal(name)) || [0, 0]);
  if (Math.abs(xs[0] - xs[1]) < 3 || Math.abs(ys[0] - ys[1]) < 3) return null;
  const within = (value, ends) => (value - ends[0]) * (value - ends[1]) <= 0;
  const marks = [...networkMarks(plot.view.scenegraph().root)];
  return [...new Set(marks.filter((m) => within(m.x, xs) && within(m.y, ys)).map((m) => m.datum._id))];
}

async function drawPlot(plot) {
  if (plot.isDrawn || !plot.checkVisibility()) return;
  plot.isDrawn = true;
  const [spec, details] = data.plots[plots.indexOf(plot)];
  const names = JSON.stringify(spec).match(/(?<="name":")table\d+/g);
  const isLarge = names.some((name) => data.tables[name]?.[0]?.[1].length > CANVAS_ABOVE);
  const { view } = await vegaEmbed(plot, spec, {
    actions: false,
    logLevel: 1,
    renderer: isLarge ? "canvas" : "svg",
    tooltip: { formatTooltip: (datum) => tooltip(datum, details) },
    patch(compiled) {
      for (const set of compiled.data) if (set.name in data.tables) set.values = rowsOf(data.tables[set.name]);
      for (const signal of compiled.signals) {
        if (signal.name === "focus") signal.value = focus;
        if (signal.name === "selected") signal.value = selected;
        if (signal.name === "brush_x") plot.hasBrush = true;
      }
      return compiled;
    },
  });
  plot.view = view;
  let pressed = null;
  view.addEventListener("pointerdown", (event, item) => (pressed = { id: item?.datum?._id }));
  addEventListener("pointercancel", () => (pressed = null));
  addEventListener("pointerup", async () => {
    if (!pressed) return;
    const { id } = pressed;
    pressed = null;
    await view.runAsync();
    select(brushed(plot) ?? (id == null ? [] : [id]), plot);
  });
}

function column(name, cells) {
  const isNumeric = cells.every((cell) => cell == null || cell === "" || NUMBER.test(cell));
  const sortedBy = (cell) => (isNumeric && cell?.length ? parseFloat(cell.replaceAll(",", "")) : (cell ?? ""));
  return {
    title: escaped(name),
    data: (row) => row[name] ?? null,
    type: isNumeric ? "num" : "string",
    className: cells.some((cell) => cell?.length > LONG_TEXT) ? "long" : "",
    render: (cell, use) => (use === "export" ? (cell ?? "") : use === "sort" ? sortedBy(cell) : escaped(shown(cell))),
  };
}

function drawTable(holder) {
  if (holder.firstChild || !holder.checkVisibility()) return;
  const all = data.tables[holder.dataset.table];
  const rows = rowsOf(all);
  const visible = all.filter(([name]) => !name.startsWith("_"));
  const hasNetworks = all.some(([name]) => name === "_id");
  const format = { header: (_, index) => exported(visible[index][0]), body: (cell) => exported(cell) };
  const csv = { extend: "csv", text: "Export CSV", filename: holder.parentElement.dataset.section, bom: true };
  const table = new DataTable(holder.appendChild(document.createElement("table")), {
    data: rows,
    columns: visible.map(([name, cells]) => column(name, cells)),
    order: [],
    autoWidth: false,
    orderClasses: false,
    pageLength: PAGE_ROWS,
    layout: {
      topStart: { buttons: [{ ...csv, exportOptions: { orthogonal: "export", format } }] },
      topEnd: "search",
      bottomStart: rows.length > PAGE_ROWS || hasNetworks ? "info" : null,
      bottomEnd: rows.length > PAGE_ROWS ? "paging" : null,
    },
    rowCallback(element, row) {
      element.classList.toggle("network", row._id != null);
      element.classList.toggle("chosen", Boolean(selected?.[row._id]));
    },
  });
  table.table().node().classList.add("compact", "row-border", "hover");
  if (!hasNetworks) return;
  // The table in which a row was clicked keeps its other rows, so that the next can be.
  table.search.fixed("selection", (_, row) => !selected || selectedIn === table || selected[row._id] === true);
  table.on("click", "tbody tr.network", (event) => select([table.row(event.currentTarget).data()._id], table));
  tables.push(table);
  if (selected) table.draw();
}

async function drawVisible() {
  for (const part of document.querySelectorAll(".plot, .table")) {
    await (part.matches(".plot") ? drawPlot(part) : drawTable(part));
    await new Promise((resume) => setTimeout(resume)); // so that the page responds meanwhile
  }
}

for (const menu of document.querySelectorAll("select.choices")) {
  menu.addEventListener("change", () => {
    const own = menu.closest("details").querySelectorAll(".plot");
    own.forEach((plot, index) => (plot.hidden = index !== menu.selectedIndex));
    drawVisible();
    dispatchEvent(new Event("resize"));
  });
}
for (const menu of document.querySelectorAll("select.picks")) {
  menu.addEventListener("change", () => {
    focus = networks[menu.value];
    select([], menu);
  });
}
document.querySelector("#selection button").addEventListener("click", () => select([], null));
await drawVisible();
for (const section of document.querySelectorAll("details")) section.addEventListener("toggle", drawVisible);
document.body.dataset.ready = "true";
