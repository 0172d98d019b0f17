// Lays a block diagram out in columns, left to right, with feedback routed underneath.

const MARGIN = 14;
const LABEL_ROOM = 62;
const TRACK = 7;
const ROW_GAP = 18;
const PORT_PITCH = 20;
export const MOST_LETTERS = 20;

function makeNode(block) {
  const letters = Math.min(MOST_LETTERS, Math.max(block.name.length, block.type.length * 0.85));
  const ports = Math.max(block.inputs, block.outputs.length);
  const size = { width: Math.max(56, letters * 7.4 + 20), height: Math.max(42, ports * PORT_PITCH + 8) };
  return { block, ...size, column: 0, y: 0, into: [], outOf: [] };
}

function portOffset(node, port, side) {
  if (!node.block) return 0;
  const count = side === "in" ? node.block.inputs : node.block.outputs.length;
  return (port - (count - 1) / 2) * PORT_PITCH;
}

/** Marks the wires that close a loop, and returns the nodes with each before those it feeds. */
function breakLoops(nodes) {
  const [open, done] = [new Set(), new Set()];
  const visit = (node) => {
    if (done.has(node)) return;
    open.add(node);
    for (const edge of node.outOf) {
      if (open.has(edge.to)) edge.back = true;
      else visit(edge.to);
    }
    open.delete(node);
    done.add(node);
  };
  [...nodes.filter((node) => node.into.length === 0), ...nodes].forEach(visit);
  return [...done].reverse();
}

const forward = (edges) => edges.filter((edge) => !edge.back);

function assignColumns(ordered) {
  for (const node of ordered) {
    for (const { to } of forward(node.outOf)) to.column = Math.max(to.column, node.column + 1);
  }
  for (const node of [...ordered].reverse()) {
    const next = forward(node.outOf).map(({ to }) => to.column);
    if (next.length && forward(node.into).length <= next.length) node.column = Math.min(...next) - 1;
  }
}

/** Gives each wire a place of its own in every column that it crosses. Returns the hops. */
function splitIntoHops(edges, columns) {
  const hops = new Map();
  const crossings = new Map();
  for (const edge of forward(edges)) {
    let [from, fromOffset] = [edge.from, edge.fromOffset];
    edge.hops = [];
    for (let column = from.column + 1; column <= edge.to.column; column++) {
      const last = column === edge.to.column;
      const key = `${column} ${edge.signal}`;
      if (!last && !crossings.has(key)) {
        crossings.set(key, { width: 0, height: 0, column, y: 0 });
        columns[column].push(crossings.get(key));
      }
      const to = last ? edge.to : crossings.get(key);
      const id = last ? edge : key;
      if (!hops.has(id)) hops.set(id, { from, fromOffset, to, toOffset: last ? edge.toOffset : 0 });
      edge.hops.push(hops.get(id));
      [from, fromOffset] = [to, 0];
    }
  }
  return [...hops.values()];
}

/** Sweeps to and fro, moving each node level with its neighbours as far as there is room. */
function assignRows(columns, hops) {
  const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
  for (const node of columns.flat()) Object.assign(node, { before: [], after: [] });
  for (const hop of hops) {
    hop.to.before.push(hop);
    hop.from.after.push(hop);
  }
  for (let sweep = 0; sweep < 7; sweep++) {
    const rightwards = sweep % 2 === 1;
    for (const column of rightwards ? columns : [...columns].reverse()) {
      for (const node of column) {
        const left = node.before.map((hop) => hop.from.y + hop.fromOffset - hop.toOffset);
        const right = node.after.map((hop) => hop.to.y + hop.toOffset - hop.fromOffset);
        const levels = (rightwards ? left : right).length ? (rightwards ? left : right) : [node.y];
        node.wanted = mean(levels);
      }
      column.sort((one, other) => one.wanted - other.wanted);
      let floor = -Infinity;
      for (const node of column) {
        node.y = Math.max(node.wanted, floor + node.height / 2);
        floor = node.y + node.height / 2 + ROW_GAP;
      }
      const pushed = mean(column.map((node) => node.y - node.wanted));
      for (const node of column) node.y = Math.round(node.y - pushed);
    }
  }
  const top = Math.min(...columns.flat().map((node) => node.y - node.height / 2));
  for (const node of columns.flat()) node.y += MARGIN - top;
}

/** Gives each signal that bends in a gap a vertical track there. Gap n is left of column n. */
function assignTracks(columns, hops, backEdges) {
  const gaps = Array.from({ length: columns.length + 1 }, () => []);
  const claim = (gap, node, offset) => {
    const same = (track) => track.node === node && track.offset === offset;
    if (!gaps[gap].some(same)) gaps[gap].push({ node, offset });
    return gaps[gap].find(same);
  };
  for (const edge of backEdges) edge.down = claim(edge.from.column + 1, edge.from, edge.fromOffset);
  // In this order wires that run the same way nest, and do not cross.
  const level = (hop) => hop.from.y + hop.fromOffset;
  const rank = (hop) => (hop.to.y + hop.toOffset > level(hop) ? -level(hop) : level(hop));
  for (const hop of [...hops].sort((one, other) => rank(one) - rank(other))) {
    hop.track = claim(hop.to.column, hop.from, hop.fromOffset);
  }
  for (const edge of backEdges) edge.up = claim(edge.to.column, edge, 0);
  let x = MARGIN;
  gaps.forEach((tracks, index) => {
    if (index > 0 && (index < columns.length || tracks.length || columns.at(-1).some(hasOutput))) x += LABEL_ROOM;
    for (const track of tracks) track.x = (x += TRACK) - TRACK;
    if (tracks.length) x += 8;
    for (const node of columns[index] ?? []) node.x = x;
    x += Math.max(0, ...(columns[index] ?? []).map((node) => node.width));
  });
  return x + MARGIN;
}

const hasOutput = (node) => node.block?.outputs.length > 0;

/** Returns the size, each node's left edge `x` and middle `y`, and each wire's path. */
export function layOut({ blocks, wires }) {
  const nodes = new Map(blocks.map((block) => [block.name, makeNode(block)]));
  const edges = wires
    .filter(({ from, to }) => nodes.has(from[0]) && nodes.has(to[0]))
    .map((wire) => {
      const [from, to] = [nodes.get(wire.from[0]), nodes.get(wire.to[0])];
      const offsets = { fromOffset: portOffset(from, wire.from[1], "out"), toOffset: portOffset(to, wire.to[1], "in") };
      const edge = { signal: wire.signal, from, to, ...offsets };
      from.outOf.push(edge);
      to.into.push(edge);
      return edge;
    });
  const ordered = breakLoops([...nodes.values()]);
  assignColumns(ordered);
  const columns = [];
  for (const node of nodes.values()) {
    while (columns.length <= node.column) columns.push([]);
    columns[node.column].push(node);
  }
  const hops = splitIntoHops(edges, columns);
  assignRows(columns, hops);
  const reachOf = (edge) => edge.from.column - edge.to.column;
  const backEdges = edges.filter((edge) => edge.back).sort((one, other) => reachOf(one) - reachOf(other));
  const width = assignTracks(columns, hops, backEdges);
  let floor = Math.max(...columns.flat().map((node) => node.y + node.height / 2));
  for (const edge of [...forward(edges), ...backEdges]) {
    const { from, to } = edge;
    const bends = edge.back
      ? `H${edge.down.x}V${(floor += 12)}H${edge.up.x}V${to.y + edge.toOffset}`
      : edge.hops.map((hop) => `H${hop.track.x}V${hop.to.y + hop.toOffset}`).join("");
    edge.path = `M${from.x + from.width} ${from.y + edge.fromOffset}${bends}H${to.x}`;
  }
  const outputY = (node, port) => node.y + portOffset(node, port, "out");
  return { width, height: floor + MARGIN, nodes: [...nodes.values()], edges, outputY };
}
