// Zooms and moves the viewer's pictures, by changing what part of each its SVG shows.

const MOST_ZOOM = 32;
const stage = { zoom: 1, panes: [] };

const pointIn = (svg, x, y) => new DOMPoint(x, y).matrixTransform(svg.getScreenCTM().inverse());

// The pictures must be on screen. Zooming closes in on the outline with this label.
function setStage(svgs, label) {
  stage.panes = svgs.map((svg) => {
    const { width, height } = svg.viewBox.baseVal;
    const box = svg.querySelector(`[data-label="${label}"]`)?.getBBox();
    const rows = svg.querySelector("image")?.height.baseVal.value ?? height;
    const centre = box
      ? { x: box.x + box.width / 2, y: ((box.y + box.height / 2) * height) / rows }
      : { x: width / 2, y: height / 2 };
    const pane = { svg, width, height, ...centre };
    followPointer(pane);
    return pane;
  });
  zoomTo(stage.zoom);
}

function drawPane(pane) {
  const [width, height] = [pane.width / stage.zoom, pane.height / stage.zoom];
  const left = Math.min(Math.max(pane.x - width / 2, 0), pane.width - width);
  const top = Math.min(Math.max(pane.y - height / 2, 0), pane.height - height);
  pane.svg.setAttribute("viewBox", `${left} ${top} ${width} ${height}`);
}

function movePane(pane, right, down) {
  const { x, y, width, height } = pane.svg.viewBox.baseVal;
  Object.assign(pane, { x: x + width / 2 + right, y: y + height / 2 + down });
  drawPane(pane);
}

function moveStage(right, down) {
  const stride = 0.15 / stage.zoom;
  for (const pane of stage.panes)
    movePane(pane, right * stride * pane.width, down * stride * pane.height);
}

function zoomTo(zoom) {
  stage.zoom = Math.min(Math.max(zoom, 1), MOST_ZOOM);
  byId("stage").style.setProperty("--zoom", 1.5 * stage.zoom); // the numbers keep their size
  byId("stage").classList.toggle("zoomed", stage.zoom > 1);
  byId("zoom-out").ariaDisabled = byId("zoom-fit").ariaDisabled = stage.zoom === 1;
  byId("zoom-in").ariaDisabled = stage.zoom === MOST_ZOOM;
  stage.panes.forEach(drawPane);
}

// The point under the pointer stays there, through a drag or a turn of the wheel.
function followPointer(pane) {
  const { svg } = pane;
  const under = (event) => pointIn(svg, event.clientX, event.clientY);
  const bring = (point, event) =>
    movePane(pane, point.x - under(event).x, point.y - under(event).y);
  svg.onpointerdown = (down) => {
    const held = under(down);
    svg.setPointerCapture(down.pointerId);
    svg.onpointermove = (event) => bring(held, event);
  };
  svg.onlostpointercapture = () => (svg.onpointermove = null);
  svg.onwheel = (event) => {
    event.preventDefault();
    const point = under(event);
    zoomTo(stage.zoom * 1.25 ** -Math.sign(event.deltaY));
    bring(point, event);
  };
}
