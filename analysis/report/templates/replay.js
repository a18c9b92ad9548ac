// Animates the recording that replay/html.py encodes, within the elements of replay.html.
// To prevent HTML injection, add user-supplied text to the DOM only as text nodes, for example with `createElement`.
// Escape such text with `escapeHtml` before passing it to Plotly.
(async () => {
  "use strict";
  const FRAME_MS = 180;
  const MINUTE_MS = 6e4;
  const DAY_MS = 864e5;
  const MISSING_VALUE = -(2 ** 31);
  const ROW_TYPE = { visit: 0, shown: 1, bought: 2 };
  const MUTED_COLOUR = "#666";
  const GRID_COLOUR = "#ececec";
  const FONT = { family: 'system-ui, "Footfall CJK", sans-serif', size: 11, color: MUTED_COLOUR };
  const PLOTLY_CONFIG = { displayModeBar: false, responsive: true, showTips: false };
  // These styles are indexed by panel. A shopper's time series often coincide in both arms. To keep both visible, the
  // left panel's arm is drawn as a wide, translucent line behind the line of the right panel's arm.
  const LINE_WIDTHS = [5, 2];
  const LINE_OPACITIES = [0.35, 1];
  const DATE_TICK_FORMATS = [
    { dtickrange: [null, DAY_MS - 1], value: "%-d %b<br>%H:%M" },
    { dtickrange: [DAY_MS, 20 * DAY_MS], value: "%-d %b" },
    { dtickrange: [20 * DAY_MS, null], value: "%b %Y" },
  ];

  const getElement = (idSuffix) => document.getElementById(`replay-${idSuffix}`);
  const escapeHtml = (text) => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
  const formatCount = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
  const formatTimestamp = (epochMs) => new Date(epochMs).toISOString().slice(0, 16).replace("T", " ");

  const {
    arms, dates, captions, bounds, displacementBounds, shocks,
    fadeOpacities, markerDiameter, maxMarkerGrowth, referenceVisitCount,
  } = JSON.parse(getElement("settings").textContent);
  const frameTimes = dates.map(Date.parse);
  const lastFrame = dates.length - 1;
  const panels = [...document.querySelectorAll("#replay .arm-panel")].map((container) => {
    const [armSelect, plot, statusText] = container.children;
    return { armSelect, plot, statusText };
  });

  function createElement(tagName, ...children) {
    const element = document.createElement(tagName);
    element.append(...children);
    return element;
  }

  // Decode the output of `_encode_recording` in replay/html.py. Each table becomes a Map, in which
  // `table.get(shopper)[armIndex]` is the array of that shopper's rows in that arm, in chronological order.
  async function decodeRecording(base64Text) {
    const compressed = new Blob([Uint8Array.from(atob(base64Text), (character) => character.charCodeAt(0))]);
    const stream = compressed.stream().pipeThrough(new DecompressionStream("deflate"));
    const bytes = new Uint8Array(await new Response(stream).arrayBuffer());
    let offset = bytes.indexOf(10) + 1; // The JSON header ends with the first newline.
    const header = JSON.parse(new TextDecoder().decode(bytes.subarray(0, offset)));
    const recording = { itemLabels: header.itemLabels };
    for (const [tableName, { rowCount, steps }] of Object.entries(header.tables)) {
      const rows = Array.from({ length: rowCount }, () => ({}));
      for (const [column, step] of Object.entries(steps)) {
        for (const row of rows) {
          // A column of int32 values is stored as byte 0 of all rows, then byte 1 of all rows, and so on.
          const quantised = bytes[offset] | (bytes[offset + rowCount] << 8)
            | (bytes[offset + 2 * rowCount] << 16) | (bytes[offset + 3 * rowCount] << 24);
          row[column] = quantised === MISSING_VALUE ? null : quantised * step;
          offset += 1;
        }
        offset += 3 * rowCount;
      }
      const rowsByShopper = new Map();
      for (const row of rows) {
        if (!rowsByShopper.has(row.shopper)) rowsByShopper.set(row.shopper, arms.map(() => []));
        rowsByShopper.get(row.shopper)[row.recommender].push(row);
      }
      recording[tableName] = rowsByShopper;
    }
    return recording;
  }

  const { shopperStates, visits, itemLabels } = await decodeRecording(getElement("data").textContent);
  const getArmIndex = (panel) => Number(panel.armSelect.value);
  const getCurrentFrame = () => Number(getElement("date").value);
  const getSelectedShopper = () => Number(getElement("shopper").value);
  // A history has one state per frame, starting at the frame in which the shopper joined. If the shopper churned, the
  // history ends with a state in which `present` is false.
  const getHistory = (shopper, panel) => shopperStates.get(shopper)[getArmIndex(panel)];

  // Return a marker for each shopper who has joined by `frame`. A churned shopper keeps the last recorded position.
  function buildMarkers(armIndex, frame) {
    const markers = [];
    for (const [shopper, historyByArm] of shopperStates) {
      const history = historyByArm[armIndex];
      if (!history.length || frame < history[0].frame) continue;
      const state = history[Math.min(frame - history[0].frame, history.length - 1)];
      const opacity = state.present ? 0.75 : fadeOpacities[frame - state.frame] ?? 0;
      const displayedState = state.present ? state : history.at(-2);
      const areaGrowth = Math.min(state.present ? state.visits / referenceVisitCount : 0, maxMarkerGrowth);
      const diameter = markerDiameter * Math.sqrt(1 + areaGrowth);
      markers.push({ shopper, isPresent: state.present, initialState: history[0], displayedState, opacity, diameter });
    }
    return markers;
  }

  // Draw the shoppers of the panel's arm in the taste projection, at the current frame.
  function drawTastePlot(panel) {
    const { colour, name } = arms[getArmIndex(panel)];
    const allMarkers = buildMarkers(getArmIndex(panel), getCurrentFrame());
    const visibleMarkers = allMarkers.filter((marker) => marker.opacity);
    const presentMarkers = visibleMarkers.filter((marker) => marker.isPresent);
    const isNarrow = panel.plot.clientWidth < 300;
    const showsDisplacements = getElement("displacements").checked;
    const getCoordinate = (axis, marker, state) => state[axis] - (showsDisplacements ? marker.initialState[axis] : 0);
    const getPositions = (markers) => ({
      x: markers.map((marker) => getCoordinate("x", marker, marker.displayedState)),
      y: markers.map((marker) => getCoordinate("y", marker, marker.displayedState)),
    });
    // A trail is the line from a shopper's initial position to the current position. Plotly interrupts a line at null,
    // so one trace contains all trails.
    const getTrailCoordinates = (axis) => presentMarkers.flatMap((marker) => [
      getCoordinate(axis, marker, marker.initialState), getCoordinate(axis, marker, marker.displayedState), null,
    ]);
    const buildAxisLayout = (axisIndex) => ({
      range: [...(showsDisplacements ? displacementBounds : bounds)[axisIndex]],
      fixedrange: true, gridcolor: GRID_COLOUR, zeroline: false, nticks: isNarrow ? 4 : 7,
      tickangle: isNarrow && axisIndex ? -90 : 0,
      title: { text: `${showsDisplacements ? "Change in taste" : "Taste"} ${axisIndex + 1}`, standoff: 4, font: FONT },
    });
    const trailTrace = {
      x: getTrailCoordinates("x"), y: getTrailCoordinates("y"),
      mode: "lines", line: { color: colour, width: 1 }, opacity: 0.45, hoverinfo: "skip",
    };
    const markerTrace = {
      ...getPositions(visibleMarkers), mode: "markers", hoverinfo: "text",
      customdata: visibleMarkers.map((marker) => marker.shopper),
      hovertext: visibleMarkers.map((marker) =>
        `Shopper ${marker.shopper}${marker.isPresent ? "" : " (churned)"}<br>${escapeHtml(name)}`),
      marker: {
        color: colour, opacity: visibleMarkers.map((marker) => marker.opacity), line: { color: "#fff", width: 0.5 },
        size: visibleMarkers.map((marker) => marker.diameter * (isNarrow ? 0.65 : 1)),
      },
    };
    const selectionTrace = {
      ...getPositions(visibleMarkers.filter((marker) => marker.shopper === getSelectedShopper())),
      mode: "markers", hoverinfo: "skip",
      marker: { symbol: "circle-open", size: isNarrow ? 14 : 20, color: "#d1006c", line: { width: 2.5 } },
    };
    const presentCount = presentMarkers.length;
    const meanDrift = presentMarkers.reduce((sum, marker) => sum + marker.displayedState.drift, 0) / presentCount;
    panel.armSelect.style.borderLeftColor = colour;
    panel.statusText.textContent = `${presentCount} active, ${allMarkers.length - presentCount} churned.`
      + (presentCount ? ` The mean taste drift is ${(100 * meanDrift).toFixed(1)}%.` : "");
    return Plotly.react(panel.plot, [trailTrace, markerTrace, selectionTrace], {
      font: FONT, showlegend: false, hovermode: "closest", dragmode: false, plot_bgcolor: "#fcfcfb",
      margin: { l: isNarrow ? 32 : 54, r: 2, t: 8, b: 38 },
      xaxis: buildAxisLayout(0), yaxis: { ...buildAxisLayout(1), scaleanchor: "x" },
    }, PLOTLY_CONFIG);
  }

  // The subplots of a shopper's history, from top to bottom. `formatValue` returns the hover text of a plotted value.
  const HISTORY_SERIES = [
    {
      title: "Intensity: expected visits per day", column: "intensity", isCumulative: false,
      formatValue: (value) => `${value?.toPrecision(3)} visits per day`,
    },
    {
      title: "Cumulative visits", column: "visits", isCumulative: true,
      formatValue: (value) => formatCount(value, "visit"),
    },
    {
      title: "Cumulative lines bought", column: "purchases", isCumulative: true,
      formatValue: (value) => formatCount(value, "line"),
    },
    {
      title: "Cumulative lines bought from a slate", column: "recommended", isCumulative: true,
      formatValue: (value) => formatCount(value, "line"),
    },
    {
      title: "Satisfaction, between −1 and 1", column: "satisfaction", isCumulative: false,
      formatValue: (value) => value?.toFixed(3),
    },
  ];

  // Draw the history of the selected shopper in the arms of both panels, and update its legend.
  function drawHistory() {
    const traces = [];
    const layout = {
      font: FONT, showlegend: false, hovermode: "x", dragmode: false, margin: { l: 44, r: 8, t: 20, b: 36 },
      annotations: [],
      xaxis: {
        type: "date", range: [dates[0], dates[lastFrame]], fixedrange: true, showgrid: false,
        anchor: `y${HISTORY_SERIES.length}`, tickformatstops: DATE_TICK_FORMATS,
      },
      shapes: [
        { type: "line", yref: "paper", y0: 0, y1: 1, ...getCursorPosition(""), line: { color: "#d1006c", width: 1 } },
        ...shocks.map((shock) => ({
          type: "rect", yref: "paper", y0: 0, y1: 1,
          x0: shock.start, x1: formatTimestamp(Date.parse(shock.start) + shock.dayCount * DAY_MS),
          fillcolor: "rgba(230, 159, 0, .1)", line: { width: 0 }, layer: "below",
        })),
      ],
    };
    HISTORY_SERIES.forEach(({ title, column, isCumulative, formatValue }, seriesIndex) => {
      // Each subplot is 0.15 of the plot height. The factor 1.06 puts the last subplot's lower edge at about 0.
      const top = 1 - seriesIndex / HISTORY_SERIES.length * 1.06;
      const axisSuffix = seriesIndex ? seriesIndex + 1 : "";
      let maxMagnitude = 0;
      panels.forEach((panel, panelIndex) => {
        const history = getHistory(getSelectedShopper(), panel);
        const { name, colour } = arms[getArmIndex(panel)];
        let runningTotal = 0;
        const y = history.map((state) => (isCumulative ? (runningTotal += state[column]) : state[column]));
        maxMagnitude = Math.max(maxMagnitude, ...y.map(Math.abs));
        traces.push({
          x: history.map((state) => dates[state.frame]), y, yaxis: `y${axisSuffix}`,
          mode: history.length > 3 ? "lines" : "lines+markers",
          line: { color: colour, width: LINE_WIDTHS[panelIndex] }, opacity: LINE_OPACITIES[panelIndex],
          hoverinfo: "text",
          hovertext: history.map((state, i) => `${formatValue(y[i])} · ${captions[state.frame]}<br>${escapeHtml(name)}`),
        });
      });
      const minAxisLimit = isCumulative ? 3 : 0.01;
      const minRange = [column === "satisfaction" ? -minAxisLimit : -minAxisLimit / 20, minAxisLimit];
      layout[`yaxis${axisSuffix}`] = {
        domain: [Math.max(top - 0.15, 0), top], fixedrange: true, gridcolor: GRID_COLOUR, zerolinecolor: "#ccc",
        nticks: 4, rangemode: "tozero", ...(maxMagnitude < minAxisLimit && { range: minRange }),
      };
      // A white rectangle behind the title interrupts the shading of shocks, so that the subplots remain distinct.
      if (seriesIndex) layout.shapes.push({
        type: "rect", xref: "paper", yref: "paper", x0: 0, x1: 1, y0: top, y1: top + 1.06 / HISTORY_SERIES.length - 0.15,
        fillcolor: "#fff", line: { width: 0 }, layer: "below",
      });
      layout.annotations.push({
        text: title, xref: "paper", yref: "paper", x: 0, y: top, xanchor: "left", yanchor: "bottom", showarrow: false,
        font: { size: 12, color: "#222" },
      });
    });
    getElement("legend").replaceChildren(...panels.map((panel, panelIndex) => {
      const finalState = getHistory(getSelectedShopper(), panel).at(-1);
      const { name, colour } = arms[getArmIndex(panel)];
      const lineSample = createElement("i");
      lineSample.style.borderTop = `${LINE_WIDTHS[panelIndex]}px solid ${colour}`;
      lineSample.style.opacity = LINE_OPACITIES[panelIndex];
      const finalStatus = !finalState ? "never active"
        : finalState.present ? "active until the end" : `churned by ${captions[finalState.frame]}`;
      return createElement("span", lineSample, createElement("b", name), `: ${finalStatus} `);
    }));
    return Plotly.react(getElement("history"), traces, layout, PLOTLY_CONFIG);
  }

  // Return the x attributes of the vertical line at the current frame, with `keyPrefix` prepended to their keys.
  function getCursorPosition(keyPrefix) {
    const date = dates[getCurrentFrame()];
    return { [`${keyPrefix}x0`]: date, [`${keyPrefix}x1`]: date };
  }

  // Build the table cell of one visit from its `rows`, which are empty if no visit was recorded in the period.
  function buildVisitCell(rows) {
    if (!rows.length) return createElement("td", createElement("small", "No visit recorded"));
    const buildItemList = (rowType, title) => {
      const itemRows = rows.filter((row) => row.rowType === rowType);
      const omittedCount = itemRows.length ? itemRows[0].totalItemCount - itemRows.length : 0;
      const itemNodes = itemRows.flatMap((row, i) => [
        i ? ", " : "",
        createElement(rowType === ROW_TYPE.bought && row.recommended ? "mark" : "span", itemLabels[row.item]),
      ]);
      return createElement(
        "p", createElement("small", `${title}: `), ...itemNodes,
        itemRows.length ? "" : "nothing", omittedCount ? ` and ${omittedCount} more` : "",
      );
    };
    const visitTime = new Date(frameTimes[0] + MINUTE_MS * rows.find((row) => row.rowType === ROW_TYPE.visit).time);
    const timeText = visitTime.toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short", timeZone: "UTC" });
    return createElement(
      "td", createElement("b", timeText),
      buildItemList(ROW_TYPE.shown, "Shown"), buildItemList(ROW_TYPE.bought, "Bought"),
    );
  }

  // List the recorded visits of the selected shopper, with one row per period and one column per panel.
  function renderVisitTable() {
    const rowsByPanel = panels.map((panel) => visits.get(getSelectedShopper())?.[getArmIndex(panel)] ?? []);
    const periodIndices = [...new Set(rowsByPanel.flat().map((row) => row.periodIndex))].sort((a, b) => a - b);
    const buildCells = (periodIndex) =>
      rowsByPanel.map((rows) => buildVisitCell(rows.filter((row) => row.periodIndex === periodIndex)));
    const buildPlaceholderCell = () => createElement("td", "No visit of this shopper was recorded.");
    getElement("visits").replaceChildren(
      createElement("tr", ...panels.map((panel) => createElement("th", arms[getArmIndex(panel)].name))),
      ...periodIndices.map((periodIndex) => createElement("tr", ...buildCells(periodIndex))),
      ...(periodIndices.length ? [] : [createElement("tr", ...panels.map(buildPlaceholderCell))]),
    );
  }

  // Update everything that depends on the current frame.
  function renderFrame() {
    const frame = getCurrentFrame();
    const activeShocks = shocks.filter(({ start, dayCount }) =>
      frame > 0 && Date.parse(start) < frameTimes[frame] && Date.parse(start) + dayCount * DAY_MS > frameTimes[frame - 1]);
    const shockLabels = [...new Set(activeShocks.map((shock) => shock.label))];
    getElement("date").ariaValueText = captions[frame];
    getElement("caption").textContent = captions[frame];
    getElement("shocks").textContent = shockLabels.length ? `Shock: ${shockLabels.join(", ")}` : "";
    return Promise.all([
      ...panels.map(drawTastePlot),
      Plotly.relayout(getElement("history"), getCursorPosition("shapes[0].")),
    ]);
  }

  async function renderAll() {
    renderVisitTable();
    await drawHistory();
    await renderFrame();
  }

  let playbackTimer = null;
  function pausePlayback() {
    clearTimeout(playbackTimer);
    playbackTimer = null;
    getElement("play").textContent = "Play";
  }

  function playFromFrame(frame) {
    getElement("play").textContent = "Pause";
    getElement("date").value = frame;
    renderFrame();
    if (frame < lastFrame) playbackTimer = setTimeout(playFromFrame, FRAME_MS, frame + 1);
    else pausePlayback();
  }

  // By default, select the shopper with the median visit count. Only shoppers who are present in frame 0 and have at
  // least one visit are considered.
  const countVisits = (shopper) => getHistory(shopper, panels[0]).reduce((sum, state) => sum + state.visits, 0);
  const initialShoppers = [...shopperStates.keys()].filter((shopper) => getHistory(shopper, panels[0])[0]?.frame === 0);
  const shoppersByVisitCount = initialShoppers.filter(countVisits).sort((a, b) => countVisits(a) - countVisits(b));
  const defaultShopper = shoppersByVisitCount[shoppersByVisitCount.length >> 1];
  for (const shopper of shopperStates.keys()) {
    getElement("shopper").add(new Option(`Shopper ${shopper}`, shopper, false, shopper === defaultShopper));
  }
  getElement("status").hidden = true;
  getElement("body").hidden = false;
  await renderAll();

  getElement("play").onclick = () => {
    if (playbackTimer) pausePlayback();
    else playFromFrame(getCurrentFrame() < lastFrame ? getCurrentFrame() + 1 : 0);
  };
  getElement("date").oninput = () => {
    pausePlayback();
    renderFrame();
  };
  getElement("displacements").onchange = renderFrame;
  getElement("shopper").onchange = renderAll;
  for (const panel of panels) {
    panel.armSelect.onchange = renderAll;
    panel.plot.on("plotly_click", ({ points }) => {
      getElement("shopper").value = points[0].customdata;
      renderAll();
    });
  }
  getElement("body").dataset.ready = "";
})();
