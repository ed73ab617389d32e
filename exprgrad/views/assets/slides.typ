// Slides of a sweep. All is measured and placed once, and each slide draws a part of it, so nothing ever moves.
#set page(width: 960pt, height: 540pt, margin: 0pt, footer: none, fill: white)
#let (margin, stage-top, width, height, gap) = (28pt, 62pt, 904pt, 384pt, 16pt)

// The body on one line, with the left end of its baseline at (x, y). The strut is taller than any formula.
#let on-baseline(x, y, body) = place(dx: x, dy: y - 200pt, box(width: 10000pt, box(height: 200pt) + body))

// A pane has a size, the zoom `even` at which its type is as large as another's, and draw(time, moment).

#let graph-mark(mark) = if "points" in mark {
  place(curve(stroke: 0.7pt + mark.colour, curve.move(mark.points.first()), ..mark.points.slice(1).map(curve.line)))
} else {
  let size = mark.size * 1.1 // the scene leaves room for a broader typeface
  let width = measure(text(size, mark.body)).width
  let shrink = calc.min(1, mark.room / calc.max(width, 1pt))
  let before = if mark.side == left { 0 } else if mark.side == right { 1 } else { 0.5 }
  on-baseline(mark.x - before * width * shrink, mark.y, text(size * shrink, mark.colour, mark.body))
}

#let graph-pane(graph) = {
  let layers = graph.layers.map(layer => (layer.since, layer.until, layer.marks.map(graph-mark).join()))
  let draw(time, moment) = {
    for arrow in graph.arrows {
      let lit = arrow.id in moment.lit
      let colour = if lit { moment.colour } else { graph.line }
      let pen = (paint: colour, thickness: if lit { 3pt } else { 1.2pt }, dash: if arrow.dashed { "dashed" })
      let bends = arrow.curve.slice(1).chunks(3).map(points => curve.cubic(..points))
      place(curve(stroke: pen, curve.move(arrow.curve.first()), ..bends))
      place(polygon(fill: colour, stroke: if lit { 2pt + colour }, ..arrow.head))
    }
    for card in graph.boxes {
      let ((x, y), (width, height)) = card.frame
      let look = (fill: card.fill, stroke: if card.id in moment.lit { 3pt + moment.colour } else { card.stroke })
      place(dx: x, dy: y, rect(width: width, height: height, radius: graph.corner, ..look))
    }
    for (since, until, marks) in layers {
      if since <= time and time < until { marks }
    }
  }
  (size: (graph.width, graph.height), even: 0.78, draw: draw)
}

#let table-pane(table) = {
  let (inset, heading) = (6pt, 20pt)
  let sizes = table.rows.map(row => row.map(cell => measure({
    set par(leading: 0pt) // or a tall formula would reach into it unmeasured
    cell.body
  })))

  // Across: where each column's text starts and how wide it is, and where each panel starts and ends.
  let (x, columns, edges) = (0pt, (), ())
  for panel in table.panels {
    let start = x
    for at in range(panel.start, panel.stop) {
      let width = calc.max(..sizes.map(row => row.at(at).width))
      x += if width == 0pt { 0pt } else if table.columns.at(at).joined { 2.8pt } else { inset }
      columns.push((x, width))
      x += width
    }
    x = calc.max(x, start + inset + measure(strong(panel.title)).width) + inset
    edges.push((start, x))
  }
  let tops = (heading,)
  for row in sizes { tops.push(tops.last() + calc.max(11pt, ..row.map(size => size.height)) + 4.5pt) }

  let cells = ()
  for (number, row) in table.rows.enumerate() {
    let baseline = (tops.at(number) + tops.at(number + 1)) / 2 + 2.5pt
    for (cell, size, column, (start, width)) in row.zip(sizes.at(number), table.columns, columns) {
      let x = if column.right { start + width - size.width } else { start }
      if size.width > 0pt { cells.push((cell.since, on-baseline(x, baseline, cell.body))) }
    }
  }

  let band((start, end), top, bottom, fill) = place(
    dx: start, dy: top, rect(width: end - start, height: bottom - top, fill: fill),
  )
  let rule(y, stroke) = place(dy: y, line(length: x, stroke: stroke))
  let draw(time, moment) = {
    for (panel, edge) in table.panels.zip(edges) {
      if panel.shaded { band(edge, 0pt, tops.last(), shade) }
      on-baseline(edge.first() + inset, heading - 6.5pt, strong(panel.title))
    }
    for row in moment.rows { band(edges.at(moment.panel), tops.at(row), tops.at(row + 1), moment.colour.lighten(82%)) }
    for row in table.rules { rule(tops.at(row), thin-rule.stroke) }
    for y in (0pt, tops.last()) { rule(y, thick-rule.stroke) }
    for (since, cell) in cells {
      if since <= time { cell }
    }
  }
  (size: (x, tops.last()), even: 1, draw: draw)
}

// Where panes go, side by side (axis 0) or one above the other (axis 1).
#let arranged(panes, axis) = {
  let (along, across) = ((width, height).at(axis) - gap * (panes.len() - 1), (height, width).at(axis))
  // A pane that cannot take the common zoom takes a smaller one, and leaves its room to the other.
  let zoom-of(pane, common) = calc.min(common * pane.even, across / pane.size.at(1 - axis))
  let used(common) = panes.map(pane => pane.size.at(axis) * zoom-of(pane, common)).sum()
  let common = 2.4
  while used(common) > along { common *= 0.99 }

  let spare = (along - used(common)) / (panes.len() + 1)
  let (start, placed) = (spare, ())
  for pane in panes {
    let zoom = zoom-of(pane, common)
    let corner = (start, (across - pane.size.at(1 - axis) * zoom) / 2)
    placed.push((..pane, zoom: zoom, corner: if axis == 0 { corner } else { corner.rev() }))
    start += pane.size.at(axis) * zoom + gap + spare
  }
  placed
}

// Of the graph's layouts and the two arrangements, the one with the largest type.
#let best-arrangement(graphs, table) = {
  let tables = if table == none { () } else { (table-pane(table),) }
  let choices = if graphs == () { (tables,) } else { graphs.map(graph => (graph-pane(graph), ..tables)) }
  let all = choices.map(panes => (0, 1).map(axis => arranged(panes, axis))).join()
  all.sorted(key: panes => -panes.map(pane => pane.zoom).product()).first()
}

// Running text in the largest type, up to `size`, at which it fits its box.
#let fitted(width, height, size, body) = {
  let size = size
  let set-in(size) = block(width: width, text(size: size, body))
  while size > 6pt and measure(set-in(size)).height > height { size *= 0.9 }
  box(width: width, height: height, align(horizon, set-in(size)))
}

#let deck(title, graphs, table, moments, times) = context {
  let panes = best-arrangement(graphs, table)
  let heading = fitted(width - 70pt, 40pt, 22pt, title)
  for time in times {
    let moment = moments.at(time)
    page({
      place(dx: margin, dy: 14pt, heading)
      place(right, dx: -margin, dy: 28pt, text(14pt, rgb("#5B6778"))[#(time + 1) / #moments.len()])
      for (draw, size, zoom, corner) in panes {
        let body = box(width: size.at(0), height: size.at(1), draw(time, moment))
        place(dx: margin + corner.at(0), dy: stage-top + corner.at(1), scale(zoom * 100%, origin: top + left, body))
      }
      place(dx: margin, dy: 458pt, rect(width: width, height: 66pt, fill: moment.colour.lighten(93%)))
      place(dx: margin, dy: 458pt, rect(width: 5pt, height: 66pt, fill: moment.colour))
      place(dx: margin + 20pt, dy: 464pt, fitted(width - 34pt, 54pt, 21pt, moment.sentence))
    })
  }
}
