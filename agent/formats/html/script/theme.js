// Light and dark, and the colours of palette.py in each.

const root = document.documentElement;
export const isDark = () => root.classList.contains("dark");

export const themed = (name) => getComputedStyle(root).getPropertyValue(name);
export const switchTheme = () => root.classList.toggle("dark");

export function followScreen(onChange) {
  const darkScreen = matchMedia("(prefers-color-scheme: dark)");
  const follow = () => root.classList.toggle("dark", darkScreen.matches);
  darkScreen.addEventListener("change", () => {
    follow();
    onChange();
  });
  follow();
}

// `depth` runs from 0, the faintest, to 1. Beyond that, it is for lines and no longer behind text.
export function shade([, hue, saturation], depth = 0.6) {
  return isDark()
    ? `hsl(${hue} ${saturation * 0.72}% ${24 + 18 * depth}%)`
    : `hsl(${hue} ${saturation}% ${88 - 22 * depth}%)`;
}
