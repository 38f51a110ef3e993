/* global createView */

/** Shows a view in an ipywidgets model, and tells the kernel for as long as it can be seen. */
// eslint-disable-next-line no-unused-vars
function showInWidget(model, el) {
  const view = createView(el);
  const draw = () => view.update(model.get('data'));
  const renew = () => {
    if (!document.hidden && el.offsetParent !== null) {
      model.send({ seen: true });
    }
  };
  const timer = setInterval(renew, 4000);
  model.on('change:data', draw);
  draw();
  return () => {
    clearInterval(timer);
    model.off('change:data', draw);
  };
}
