// As much of UnityEngine as the package names, so that its code compiles and runs without the editor.
using System;
using System.Collections.Generic;

namespace UnityEngine
{
    public struct Color32 { public byte r, g, b, a; }
    public struct Matrix4x4 { }
    public class Texture { }
    public class Texture2D : Texture { public static readonly Texture2D whiteTexture = new Texture2D(); }
    public class TextAsset { public byte[] bytes; }
    public class MonoBehaviour { public bool useGUILayout; }
    public class TooltipAttribute : Attribute { public TooltipAttribute(string text) { } }
    public static class Mathf { public static float Min(float a, float b) => Math.Min(a, b); }
    public static class Screen { public const int width = 256, height = 256; }
    public static class GUIUtility { public static void RotateAroundPivot(float angle, Vector2 pivot) { } }

    public struct Vector2
    {
        public float x, y;
        public Vector2(float x, float y) { this.x = x; this.y = y; }
    }

    public struct Rect
    {
        public float x, y, width, height;
        public Rect(float x, float y, float width, float height) { this.x = x; this.y = y; this.width = width; this.height = height; }
        public static Rect MinMaxRect(float left, float top, float right, float bottom) => new Rect(left, top, right - left, bottom - top);
    }

    /// <summary>Always has a new, blue frame.</summary>
    public class WebCamTexture : Texture
    {
        public int width = 128, height = 64, videoRotationAngle;
        public bool didUpdateThisFrame = true, videoVerticallyMirrored;
        public void Play() { }
        public void Stop() { }

        public Color32[] GetPixels32(Color32[] colors)
        {
            for (int i = 0; i < colors.Length; ++i) colors[i].b = 255;
            return colors;
        }
    }

    public static class GUI
    {
        /// <summary>Where each text was last drawn.</summary>
        public static readonly Dictionary<string, Rect> Drawn = new Dictionary<string, Rect>();
        public static Matrix4x4 matrix;
        public static void Box(Rect place, string text) { Drawn[text] = place; }
        public static void Label(Rect place, string text) { Drawn[text] = place; }
        public static void DrawTexture(Rect place, Texture texture) { Drawn["dot"] = place; }
        public static void DrawTextureWithTexCoords(Rect place, Texture texture, Rect part) { }
    }
}
