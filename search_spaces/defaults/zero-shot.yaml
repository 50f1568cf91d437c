templates: [["a photo of a {}."], ["{}"]]
